package evhttp

import (
	"sync"

	"github.com/evloop/evloop"
)

// workers are the goroutines that run handlers. One serves session after session, which
// costs no switch between them. Since any handler may block, a worker that leaves sessions
// in the queue first makes sure that another is on its way to them.
type workers struct {
	loop      *evloop.Loop
	gathered  []*session // in this tick; the loop's alone
	handOffFn func()

	mu      sync.Mutex
	queue   []*session
	next    int         // the index of the queue's front
	idle    []chan bool // each gets true to work, or false to end
	waking  bool        // a worker is on its way to the queue
	retired bool        // workers end instead of waiting, until there is work again
}

// add has a worker serve x, once the loop has read from the other streams that are ready.
func (p *workers) add(x *session) {
	if p.handOffFn == nil {
		p.handOffFn = p.handOff
	}
	if len(p.gathered) == 0 {
		p.mu.Lock()
		p.retired = false // here, so that a retire which follows is never undone
		p.mu.Unlock()
		p.loop.Immediate(p.handOffFn)
	}
	p.gathered = append(p.gathered, x)
}

// retire ends the workers that have nothing to do.
func (p *workers) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.idle {
		worker <- false
	}
	p.idle, p.retired = nil, true
}

func (p *workers) handOff() {
	p.mu.Lock()
	left := copy(p.queue, p.queue[p.next:])
	clear(p.queue[left:])
	p.queue, p.next = append(p.queue[:left], p.gathered...), 0
	p.wakeOne()
	p.mu.Unlock()
	clear(p.gathered)
	p.gathered = p.gathered[:0]
}

func (p *workers) wakeOne() {
	if p.waking || p.next == len(p.queue) {
		return
	}
	p.waking = true
	if last := len(p.idle) - 1; last >= 0 {
		p.idle[last] <- true
		p.idle = p.idle[:last]
	} else {
		go p.work()
	}
}

func (p *workers) work() {
	bell := make(chan bool, 1)
	for again := true; again; again = <-bell {
		p.mu.Lock()
		p.waking = false
		for p.next < len(p.queue) {
			x := p.queue[p.next]
			p.queue[p.next] = nil
			p.next++
			p.wakeOne()
			p.mu.Unlock()
			x.serve()
			p.mu.Lock()
		}
		if p.retired || len(p.idle) >= maxSpare {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, bell)
		p.mu.Unlock()
	}
}
