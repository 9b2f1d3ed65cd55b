package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/evloop/evloop/bench/internal/work"
)

const browserFields = "Connection: keep-alive\r\n" +
	"Sec-Ch-Ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\"\r\nSec-Ch-Ua-Mobile: ?0\r\nSec-Ch-Ua-Platform: \"Linux\"\r\n" +
	"Upgrade-Insecure-Requests: 1\r\n" +
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n" +
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n" +
	"Sec-Fetch-Site: same-origin\r\nSec-Fetch-Mode: navigate\r\nSec-Fetch-Dest: document\r\n" +
	"Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-GB,en;q=0.9\r\n" +
	"Cookie: session=5f1c0a7e9b3d4e62a8c7d1f0b9e8a7c6; theme=dark\r\n"

// An exchange is a request as it is sent, and the body of the right reply.
type exchange struct{ request, reply string }

func exchangeFor(t *trial) exchange {
	route, fields := t.param("route"), "Host: localhost\r\n"
	if t.on("browser") {
		fields += browserFields
	}
	get := "GET /" + route + " HTTP/1.1\r\n" + fields + "\r\n"
	switch route {
	case "large":
		return exchange{get, string(work.Fill(work.LargeReply))}
	case "json":
		body := fmt.Sprintf(`{"id":7,"text":%q}`, work.Fill(4078))
		fields += fmt.Sprintf("Content-Type: application/json\r\nContent-Length: %d\r\n", len(body))
		return exchange{"POST /json HTTP/1.1\r\n" + fields + "\r\n" + body, `{"id":7,"length":4078}` + "\n"}
	}
	return exchange{get, work.Hello}
}

// loadedWeb samples an HTTP server under wrk, on a core each.
func loadedWeb(ctx context.Context, t *trial) (sample, error) {
	server, address, err := startWeb(ctx, t)
	if err != nil {
		return nil, err
	}
	defer server.stop()
	depth, _ := strconv.Atoi(t.param("depth"))
	url, requests := "http://"+address, strings.Repeat(exchangeFor(t).request, max(depth, 1))
	if t.on("tls") {
		url = "https://" + address
	}
	if t.on("warm") {
		if _, err := wrk(ctx, t, loadCore, time.Second, url, "--", requests); err != nil {
			return nil, errors.Join(err, server.complaint())
		}
	}
	return metered(server, func() (sample, error) { return wrk(ctx, t, loadCore, t.length, url, "--", requests) })
}

// idleWeb samples what a server keeps for connections that have each had one reply.
func idleWeb(ctx context.Context, t *trial) (sample, error) {
	count, err := strconv.Atoi(t.param("conns"))
	if err != nil {
		return nil, err
	}
	server, address, err := startWeb(ctx, t)
	if err != nil {
		return nil, err
	}
	var conns []net.Conn
	defer func() {
		server.stop()
		for _, c := range conns {
			c.Close()
		}
	}()
	return metered(server, func() (sample, error) {
		for range count {
			c, err := ask(t, address)
			if err != nil {
				return nil, err
			}
			conns = append(conns, c)
		}
		return sample{"ops": float64(count)}, nil
	})
}

// startWeb starts a server and checks a reply, since wrk looks only at the status.
func startWeb(ctx context.Context, t *trial) (*process, string, error) {
	server, err := t.start(ctx, serverCore, t.program, t.args...)
	if err != nil {
		return nil, "", err
	}
	at, err := server.expect("listening")
	address := fmt.Sprint("127.0.0.1:", int(at["port"]))
	var c net.Conn
	if err == nil {
		c, err = ask(t, address)
	}
	if err != nil {
		server.stop()
		return nil, "", err
	}
	return server, address, c.Close()
}

// ask connects, makes the trial's exchange, and leaves the connection open.
func ask(t *trial, address string) (net.Conn, error) {
	c, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	err = errors.Join(c.(*net.TCPConn).SetLinger(0), c.SetDeadline(time.Now().Add(patience)))
	if t.on("tls") {
		c = tls.Client(c, &tls.Config{InsecureSkipVerify: true}) // the certificate is a throwaway
	}
	if err == nil {
		err = exchangeFor(t).check(c)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (e exchange) check(c net.Conn) error {
	if _, err := io.WriteString(c, e.request); err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && string(body) != e.reply {
		err = fmt.Errorf("the server replied %.100q, want %.100q", body, e.reply)
	}
	return err
}
