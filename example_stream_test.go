package evloop_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/evloop/evloop"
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
