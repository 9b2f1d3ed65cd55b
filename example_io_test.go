package evloop_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/evloop/evloop"
	"github.com/evloop/evloop/internal/dnstest"
	"github.com/evloop/evloop/internal/testcert"
)

// A client sends two lines and half-closes. The server answers each line.
func ExampleStream() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		s.OnData(func(p []byte) int {
			line, _, whole := bytes.Cut(p, []byte("\n"))
			if !whole {
				return 0 // p comes back, with more behind it
			}
			fmt.Fprintf(s, "hello, %s\n", line)
			return len(line) + 1
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	loop.Dial(context.Background(), "tcp", ln.Addr().String(), func(s *evloop.Stream, err error) {
		if err != nil {
			log.Fatal(err)
		}
		s.OnData(func(p []byte) int {
			fmt.Printf("%s", p)
			return len(p)
		})
		s.OnClose(func(err error) {
			fmt.Println("closed:", err)
			ln.Close()
		})
		fmt.Fprint(s, "Ada\nGrace\n")
		if err := s.CloseWrite(); err != nil {
			log.Fatal(err)
		}
	})
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// hello, Ada
	// hello, Grace
	// closed: <nil>
}

// A listener greets one client and closes. The accepted stream outlives it.
func ExampleListener() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	var ln *evloop.Listener
	ln, err = loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		ln.Close()
		fmt.Fprintln(s, "welcome")
		s.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	client, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(os.Stdout, client); err != nil {
		log.Fatal(err)
	}
	// Output: welcome
}

// What arrives on a pipe is forwarded to a connection.
func ExampleStream_PipeTo() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	r, w, err := os.Pipe()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprint(w, "through the pipe")
	w.Close()
	source, err := loop.AdoptFile(r)
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		source.PipeTo(ctx, s, func(n int64, err error) {
			fmt.Println("forwarded", n, "bytes:", err)
			s.Close()
			loop.Stop()
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	client, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(os.Stdout, client); err != nil {
		log.Fatal(err)
	}
	// Output:
	// forwarded 16 bytes: <nil>
	// through the pipe
}

// A server and a client agree on a protocol. Both use a plain *tls.Config.
func ExampleLoop_ListenTLS() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()

	identity := testcert.New("example") // a real server calls tls.LoadX509KeyPair
	server, client := identity.Server(), identity.Client()
	server.NextProtos, client.NextProtos = []string{"greet"}, []string{"greet"}

	ln, err := loop.ListenTLS("tcp", "127.0.0.1:0", server, func(s *evloop.Stream) {
		state, _ := s.ConnectionState()
		fmt.Fprintln(s, "we speak", state.NegotiatedProtocol)
		s.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	loop.DialTLS(context.Background(), "tcp", ln.Addr().String(), client, func(s *evloop.Stream, err error) {
		if err != nil {
			log.Fatal(err)
		}
		s.OnData(func(p []byte) int {
			fmt.Printf("%s", p)
			return len(p)
		})
		s.OnClose(func(error) { ln.Close() })
	})
	if err := loop.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: we speak greet
}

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

func ExampleStream_StartTLS() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	ctx, identity := context.Background(), testcert.New("example")

	ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		fmt.Fprintln(s, "go ahead") // leaves in the clear
		s.StartTLS(ctx, identity.Server(), func(err error) {
			if err == nil {
				fmt.Fprintln(s, "a secret")
				s.Close()
			}
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	loop.Dial(ctx, "tcp", ln.Addr().String(), func(s *evloop.Stream, err error) {
		if err != nil {
			log.Fatal(err)
		}
		s.OnClose(func(error) { ln.Close() })
		s.OnData(func(p []byte) int {
			line, _, whole := bytes.Cut(p, []byte("\n"))
			if !whole {
				return 0
			}
			_, encrypted := s.ConnectionState()
			fmt.Printf("%s (encrypted: %t)\n", line, encrypted)
			if !encrypted {
				s.StartTLSClient(ctx, identity.Client(), nil) // a failure aborts the stream
			}
			return len(line) + 1
		})
	})
	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// go ahead (encrypted: false)
	// a secret (encrypted: true)
}

func ExampleStream_Detach() {
	loop, err := evloop.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer loop.Close()
	ctx := context.Background()

	ln, err := loop.Listen("tcp", "127.0.0.1:0", func(s *evloop.Stream) {
		fmt.Fprintln(s, "from the loop")
		s.Detach(ctx, func(conn net.Conn, err error) {
			if err != nil {
				log.Fatal(err)
			}
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, "from a goroutine")
			}()
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	loop.Dial(ctx, "tcp", ln.Addr().String(), func(s *evloop.Stream, err error) {
		if err != nil {
			log.Fatal(err)
		}
		s.OnClose(func(error) { ln.Close() })
		s.OnData(func(p []byte) int {
			fmt.Printf("%s", p)
			return len(p)
		})
	})
	if err := loop.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// from the loop
	// from a goroutine
}
