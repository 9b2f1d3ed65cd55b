package queue

import "iter"

// Node is a place in a List. Embedded in the value it stands for, it makes
// joining a list free of allocation.
type Node[T any] struct {
	prev, next *Node[T]
	Value      T
}

// Next returns the node behind n, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// List is a doubly linked list of nodes that the caller owns. The zero value is empty.
type List[T any] struct {
	head, tail *Node[T]
	n          int
}

// Len returns the number of nodes.
func (l *List[T]) Len() int { return l.n }

// Front returns the first node, or nil.
func (l *List[T]) Front() *Node[T] { return l.head }

// Back returns the last node, or nil.
func (l *List[T]) Back() *Node[T] { return l.tail }

// Has reports whether n is in l, given that it is in no other list.
func (l *List[T]) Has(n *Node[T]) bool { return n.prev != nil || l.head == n }

// PushFront adds n, which must be in no list, at the front.
func (l *List[T]) PushFront(n *Node[T]) {
	l.join(n, l.head)
	l.head = n
	l.n++
}

// PushBack adds n, which must be in no list, at the back.
func (l *List[T]) PushBack(n *Node[T]) {
	l.join(l.tail, n)
	l.tail = n
	l.n++
}

// Remove takes out n, which must be in l.
func (l *List[T]) Remove(n *Node[T]) {
	l.join(n.prev, n.next)
	n.prev, n.next = nil, nil
	l.n--
}

// All yields the values from front to back. The caller may remove the node it was just given.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for n := l.head; n != nil; {
			next := n.next
			if !yield(n.Value) {
				return
			}
			n = next
		}
	}
}

// join makes a and b neighbours; nil stands for that end of the list.
func (l *List[T]) join(a, b *Node[T]) {
	if a == nil {
		l.head = b
	} else {
		a.next = b
	}
	if b == nil {
		l.tail = a
	} else {
		b.prev = a
	}
}
