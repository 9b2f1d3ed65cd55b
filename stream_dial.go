package evloop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/evloop/evloop/internal/dnsquery"
)

// Dial connects to address and gives done the stream. Networks and addresses are
// those of [net.Dial], for tcp and unix. Neither resolving nor connecting uses the
// loop or a slot of the pool. With a nil done the connection is closed again.
func (l *Loop) Dial(ctx context.Context, network, address string, done func(*Stream, error)) {
	l.dial(ctx, "Dial", network, address, done, func(_ context.Context, conn net.Conn) (connection, error) {
		return detachConn(conn)
	})
}

// dial connects, and has finish turn the result into a connection, off the loop.
func (l *Loop) dial(ctx context.Context, where, network, address string, done func(*Stream, error),
	finish func(context.Context, net.Conn) (connection, error),
) {
	if err := cmp.Or(l.checkStart(ctx, where), checkStreamNetwork(network)); err != nil {
		failRequest(l, done, err)
		return
	}
	connect := func(ctx context.Context) (connection, error) {
		conn, err := l.connect(ctx, network, address)
		if err != nil {
			return connection{}, err
		}
		defer conn.Close() // on success it is closed already
		return finish(ctx, conn)
	}
	startJob(ctx, l, noLane, site{where, funcPC(done)}, connect, func(c connection, err error) {
		if err == nil && (done == nil || !l.isOpen()) {
			c.discard()
		}
		switch {
		case done == nil:
		case !l.isOpen():
			done(nil, ErrClosed)
		case err != nil:
			done(nil, err)
		default:
			s := l.attach(c)
			defer s.abortOnPanic()
			done(s, nil)
		}
	})
}

// connect runs off the loop. It leaves no query behind, however it ends.
func (l *Loop) connect(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := *cmp.Or(l.opts.Dialer, new(net.Dialer))
	q := dnsquery.New(ctx, dialer.Resolver)
	defer q.Stop()
	dialer.Resolver = q.Resolver()
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, withDeadlineCause(ctx, err)
	}
	return conn, nil
}

// withDeadlineCause makes err match context.DeadlineExceeded if ctx's deadline has
// passed. Package net also sets it on the socket, which may notice first.
func withDeadlineCause(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
	}
	return err
}
