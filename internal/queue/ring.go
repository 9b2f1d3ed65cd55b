package queue

// Ring is a first-in, first-out queue for when there are many small ones: unlike a [FIFO] it
// begins with room for one item. It keeps its largest size. The zero value is empty.
type Ring[T any] struct {
	items    []T // its length is a power of two
	front, n int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.n }

// Push adds v at the back.
func (r *Ring[T]) Push(v T) {
	if r.n == len(r.items) {
		r.grow()
	}
	r.items[(r.front+r.n)&(len(r.items)-1)] = v
	r.n++
}

// Pop removes the front item. The ring must not be empty.
func (r *Ring[T]) Pop() T {
	var zero T
	v := r.items[r.front]
	r.items[r.front] = zero
	r.front = (r.front + 1) & (len(r.items) - 1)
	r.n--
	return v
}

func (r *Ring[T]) grow() {
	items := make([]T, max(1, 2*r.n))
	wrapAt := copy(items, r.items[r.front:])
	copy(items[wrapAt:], r.items[:r.front])
	r.items, r.front = items, 0
}
