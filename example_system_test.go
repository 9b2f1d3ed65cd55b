package evloop_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/dnstest"
)

func ExampleReceiver() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	words := make(chan string)
	go func() {
		words <- "one"
		words <- "two"
		close(words)
	}()
	r := evloop.Receive(loop, words, func(word string) { fmt.Println(word) })
	r.OnEnd(func() { fmt.Println("no more") })

	if err := loop.Run(context.Background()); err != nil {
		log.Print(err)
	}
	// Output:
	// one
	// two
	// no more
}

func ExampleFile() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Print(err)
		return
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	loop.OpenFile(ctx, filepath.Join(dir, "greeting"), os.O_RDWR|os.O_CREATE, 0o600, func(f *evloop.File, err error) {
		if err != nil {
			log.Print(err)
			return
		}
		f.OnClose(func(err error) { fmt.Println("closed:", err) })
		f.WriteAt(ctx, []byte("hello, world"), 0, func(n int, err error) {
			fmt.Println("wrote:", n, err)
			p := make([]byte, 5)
			f.ReadAt(ctx, p, 7, func(n int, err error) { fmt.Println("read:", string(p[:n]), err) })
			f.Close() // it waits for the read
		})
	})

	if err := loop.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output:
	// wrote: 12 <nil>
	// read: world <nil>
	// closed: <nil>
}

func ExampleLoop_LookupHost() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	// A name server on loopback. Most programs pass a nil resolver, for the system's.
	server, err := dnstest.Start(dnstest.Zone{Hosts: map[string][]netip.Addr{
		"db.example.test.": {netip.MustParseAddr("192.0.2.7")},
	}})
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()

	ctx := context.Background()
	loop.LookupHost(ctx, server.Resolver(), "db.example.test.", func(addrs []netip.Addr, err error) {
		fmt.Println(addrs, err)
	})
	if err := loop.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output: [192.0.2.7] <nil>
}

func ExampleUDP() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	server, err := loop.ListenUDP("udp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server.OnDatagram(func(p []byte, from netip.AddrPort, err error) {
		if err == nil {
			server.SendTo(bytes.ToUpper(p), from, nil)
		}
	})

	ctx := context.Background()
	loop.DialUDP(ctx, "udp", server.LocalAddr().String(), func(client *evloop.UDP, err error) {
		if err != nil {
			log.Fatal(err)
		}
		client.OnDatagram(func(p []byte, _ netip.AddrPort, err error) {
			fmt.Println(string(p), err)
			client.Close()
			server.Close()
		})
		client.Send([]byte("hello"), nil)
	})
	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: HELLO <nil>
}
