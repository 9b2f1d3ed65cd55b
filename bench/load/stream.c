// Requests and replies over TCP, TLS or WebSocket. A burst is depth messages of size bytes, sent in one write.
#include <fcntl.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "load.h"

struct conn {
  int fd;
  SSL *tls;
  uint64_t offset; // in the pattern, of the next byte to arrive
  long owed;
  int64_t since;
};

static struct conn *conns;
static long count, depth, burst, ws;
static char input[1 << 16];

static void configure(void) {
  conns = zeroed(count = param("conns"), sizeof *conns);
  depth = param("depth") ? param("depth") : 1;
  ws = param("ws");
  burst = ws ? ws_prepare(depth, param("size")) : depth * param("size");
  if (burst >= sizeof input) fail("a burst must be under %zu bytes", sizeof input);
}

static void send_burst(struct conn *c) {
  long size = burst;
  const char *p = ws ? ws_request(c->offset, &size) : pattern(c->offset);
  c->owed = burst;
  long n;
  do n = c->tls ? SSL_write(c->tls, p, size) : SYS(send(c->fd, p, size, 0));
  while (n < 0 && SSL_get_error(c->tls, n) == SSL_ERROR_WANT_WRITE);
  expect("bytes sent", n, size);
}

// receive reads once, checks the bytes and reports whether the burst is complete.
static int receive(struct conn *c) {
  long n = c->tls ? SSL_read(c->tls, input, sizeof input) : SYS(recv(c->fd, input, sizeof input, 0));
  if (n < 0 && SSL_get_error(c->tls, n) == SSL_ERROR_WANT_READ) return 0;
  if (n <= 0) fail("the server closed a connection");
  if (n > c->owed) fail("the server sent too much");
  (ws ? ws_verify : verify)(input, n, c->offset);
  c->offset += n;
  return (c->owed -= n) == 0;
}

static void new_tls(struct conn *c) {
  static SSL_CTX *context;
  if (!context) context = SSL_CTX_new(TLS_client_method());
  c->tls = SSL_new(context);
  SSL_set_fd(c->tls, c->fd);
  SSL_set_ciphersuites(c->tls, "TLS_AES_128_GCM_SHA256");
}

static void start_tls(struct conn *c) {
  new_tls(c);
  if (SSL_connect(c->tls) != 1) fail("the TLS handshake failed");
  SSL_set_read_ahead(c->tls, 1); // one recv for a record, not two
  SYS(fcntl(c->fd, F_SETFL, O_NONBLOCK));
}

// take_turns has each connection send its next burst as soon as the last has come back.
static long take_turns(struct conn *first, long n, int64_t deadline) {
  for (struct conn *c = first; c < first + n; c++) {
    c->since = now_ns();
    send_burst(c);
  }
  long bursts = 0;
  for (long waiting = n; waiting > 0;) {
    struct epoll_event *events;
    for (int i = 0, ready = await(&events); i < ready; i++) {
      struct conn *c = events[i].data.ptr;
      int complete = receive(c);
      while (!complete && c->tls && SSL_has_pending(c->tls)) complete = receive(c);
      if (!complete) continue;
      int64_t now = now_ns();
      record(now - c->since);
      c->since = now;
      bursts++;
      if (now < deadline) send_burst(c);
      else waiting--;
    }
  }
  return bursts * depth;
}

// open_all connects n connections and sends a burst on each, a few at a time so as to stay within the
// server's backlog. Each starts elsewhere in the pattern, so a reply on the wrong one is noticed.
static void open_all(struct conn *first, long n) {
  enum { GROUP = 100 };
  for (long done = 0; done < n; done += GROUP) {
    long group = n - done < GROUP ? n - done : GROUP;
    for (struct conn *c = first + done; c < first + done + group; c++) {
      c->offset = c->fd = dial(SOCK_STREAM);
      if (param("tls")) start_tls(c);
      if (ws) {
        ws_upgrade(c->fd);
        c->offset *= burst;
      }
      // An edge is cheaper than a level, and enough: one read takes all of a burst that has arrived.
      watch(c->fd, EPOLLIN | (c->tls ? 0 : EPOLLET), c);
    }
    take_turns(first + done, group, 0);
  }
}

static long run_requests(int64_t deadline) { return take_turns(conns, count, deadline); }

static void requests(void) {
  configure();
  open_all(conns, count);
  drive(run_requests);
}

WORKLOAD(echo) { requests(); }
WORKLOAD(reply) { requests(); }

// The warm-up opens a few connections, so that the server's one-off memory is not charged to the rest.
static long run_idle(int64_t deadline) {
  static int warm;
  long n = warm++ ? count : 100;
  open_all(zeroed(n, sizeof *conns), n);
  return n;
}

WORKLOAD(idle) {
  configure();
  drive(run_idle);
}

// The first connection publishes a burst whenever everyone, itself included, has the last.
static long run_fanout(int64_t deadline) {
  long delivered = 0;
  do {
    int64_t since = now_ns();
    for (long i = 0; i < count; i++) conns[i].owed = burst;
    send_burst(&conns[0]);
    for (long waiting = count; waiting > 0;) {
      struct epoll_event *events;
      for (int i = 0, ready = await(&events); i < ready; i++) {
        if (!receive(events[i].data.ptr)) continue;
        record(now_ns() - since);
        delivered += depth;
        waiting--;
      }
    }
  } while (now_ns() < deadline);
  return delivered;
}

WORKLOAD(fanout) {
  configure();
  for (long i = 0; i < count; i++) {
    watch(conns[i].fd = dial(SOCK_STREAM), EPOLLIN, &conns[i]);
    if (ws) ws_upgrade(conns[i].fd);
  }
  for (long i = 0; i < count; i++) expect("bytes of greeting", SYS(recv(conns[i].fd, input, sizeof input, 0)), ws ? 3 : 1);
  drive(run_fanout);
}

static struct sockaddr_in server;

// reconnect does without dial's socket options, which would cost more than the server's whole share.
static void reconnect(struct conn *c) {
  c->since = now_ns();
  c->fd = SYS(socket(AF_INET, SOCK_STREAM, 0));
  SYS(connect(c->fd, (struct sockaddr *)&server, sizeof server));
  send_burst(c);
  // Waking only for the server's close saves an event for each connection.
  watch(c->fd, EPOLLRDHUP, c);
}

static long run_once(int64_t deadline) {
  long served = 0;
  for (long i = 0; i < count; i++) reconnect(&conns[i]);
  for (long waiting = count; waiting > 0;) {
    struct epoll_event *events;
    for (int i = 0, ready = await(&events); i < ready; i++) {
      struct conn *c = events[i].data.ptr;
      if (events[i].events & EPOLLERR) fail("the server reset a connection");
      if (!receive(c)) fail("the server closed before it had replied in full");
      close(c->fd);
      int64_t now = now_ns();
      record(now - c->since);
      served++;
      if (now < deadline) reconnect(c);
      else waiting--;
    }
  }
  return served;
}

WORKLOAD(once) {
  configure();
  server = loopback(param("port"));
  drive(run_once);
}

// Connections shake hands in turns, so that the server has several to work on.
static long run_handshakes(int64_t deadline) {
  long served = 0;
  do {
    for (struct conn *c = conns; c < conns + count; c++) {
      c->fd = dial(SOCK_STREAM);
      new_tls(c);
      SYS(fcntl(c->fd, F_SETFL, O_NONBLOCK));
      SSL_connect(c->tls); // sends the hello
      SYS(fcntl(c->fd, F_SETFL, 0));
    }
    for (struct conn *c = conns; c < conns + count; c++) {
      if (SSL_connect(c->tls) != 1) fail("the TLS handshake failed");
      send_burst(c);
    }
    for (struct conn *c = conns; c < conns + count; c++, served++) {
      while (!receive(c)) continue;
      expect("bytes after the reply", SSL_read(c->tls, input, sizeof input), 0);
      SSL_free(c->tls);
      close(c->fd);
    }
  } while (now_ns() < deadline);
  return served;
}

WORKLOAD(handshakes) {
  configure();
  drive(run_handshakes);
}

// A request is due every gap nanoseconds. Its delay counts from then, even if its connection is still busy.
static long run_paced(int64_t deadline) {
  long gap = param("gap"), sent = 0, served = 0;
  for (int64_t due = now_ns(); due < deadline || served < sent;) {
    struct conn *next = &conns[sent % count];
    if (due < deadline && due <= now_ns() && next->owed == 0) {
      next->since = due;
      send_burst(next);
      due += gap;
      sent++;
    }
    struct epoll_event *events;
    for (int i = 0, ready = due < deadline ? look(&events) : await(&events); i < ready; i++) {
      struct conn *c = events[i].data.ptr;
      if (!receive(c)) continue;
      record(now_ns() - c->since);
      served++;
    }
  }
  return served;
}

WORKLOAD(paced) {
  configure();
  open_all(conns, count);
  drive(run_paced);
}
