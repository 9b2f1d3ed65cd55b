package test_test

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/goid"
)

func TestSocketsFilesAndChannelsRefuseAnotherGoroutine(t *testing.T) {
	if !goid.Fast {
		t.Skip("goroutines are not told apart on this architecture")
	}
	l, ctx := newLoop(t, nil), t.Context()
	u, f := listenUDP(t, l), openOnLoop(t, l, fileWith(t, nil), os.O_RDWR)
	r := evloop.Receive(l, make(chan int), func(int) {})
	w, _ := inEveryPoll(t, l, nop).(*evloop.Watcher)
	defer runInBackground(t, l)()
	must(t, l.Call(ctx, nop))
	for name, call := range map[string]func(){
		"ListenUDP":      func() { _, _ = l.ListenUDP("udp", "127.0.0.1:0") },
		"AdoptUDP":       func() { _, _ = l.AdoptUDP(new(net.UDPConn)) },
		"UDP.Send":       func() { u.Send(nil, nil) },
		"UDP.SendTo":     func() { u.SendTo(nil, u.LocalAddr(), nil) },
		"UDP.SendFrom":   func() { u.SendFrom(nil, netip.Addr{}, u.LocalAddr(), nil) },
		"UDP.Pause":      u.Pause,
		"UDP.Close":      func() { _ = u.Close() },
		"File.Write":     func() { f.Write(ctx, nil, nil) },
		"ReadFile":       func() { l.ReadFile(ctx, f.Name(), nil) },
		"Receive":        func() { evloop.Receive(l, make(chan int), func(int) {}) },
		"Receiver.Pause": r.Pause,
		"Watch":          func() { _, _ = l.Watch(0, 0, func(evloop.Events) {}) },
	} {
		wantMention(t, panicOf(call), name, "Post")
	}
	if w != nil {
		wantMention(t, panicOf(func() { _ = w.SetEvents(0) }), "Watcher.SetEvents", "Post")
	}
}
