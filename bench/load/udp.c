// Datagrams echoed in bursts of depth. Few enough are in flight that none is dropped, so a missing one
// is a failure. A burst leaves in one call that the kernel cuts up, which keeps this side the cheaper.
#include <netinet/udp.h>
#include <sys/socket.h>

#include "load.h"

struct flow {
  int fd;
  uint64_t offset; // in the pattern, of the next datagram to arrive
  long owed;
  int64_t since;
};

static struct flow *flows;
static struct mmsghdr *inbox;
static long count, depth, size;

static void send_burst(struct flow *f) {
  f->owed = depth;
  f->since = now_ns();
  SYS(send(f->fd, pattern(f->offset), depth * size, 0));
}

static long run_udp(int64_t deadline) {
  long echoed = 0;
  for (long i = 0; i < count; i++) send_burst(&flows[i]);
  for (long waiting = count; waiting > 0;) {
    struct epoll_event *events;
    for (int i = 0, ready = await(&events); i < ready; i++) {
      struct flow *f = events[i].data.ptr;
      if (f->owed == 0) fail("the server sent too much");
      int n = SYS(recvmmsg(f->fd, inbox, f->owed, MSG_DONTWAIT | MSG_TRUNC, NULL));
      for (int j = 0; j < n; j++, f->offset += size) {
        expect("bytes in a datagram", inbox[j].msg_len, size);
        verify(inbox[j].msg_hdr.msg_iov->iov_base, size, f->offset);
      }
      echoed += n;
      if ((f->owed -= n) > 0) continue;
      int64_t now = now_ns();
      record(now - f->since);
      if (now < deadline) send_burst(f);
      else waiting--;
    }
  }
  return echoed;
}

WORKLOAD(udp) {
  count = param("conns"), depth = param("depth"), size = param("size");
  flows = zeroed(count, sizeof *flows);
  inbox = zeroed(depth, sizeof *inbox);
  struct iovec *buffers = zeroed(depth, sizeof *buffers);
  for (long i = 0; i < depth; i++) {
    buffers[i] = (struct iovec){zeroed(size, 1), size};
    inbox[i].msg_hdr = (struct msghdr){.msg_iov = &buffers[i], .msg_iovlen = 1};
  }
  for (struct flow *f = flows; f < flows + count; f++) {
    f->offset = f->fd = dial(SOCK_DGRAM);
    SYS(setsockopt(f->fd, SOL_UDP, UDP_SEGMENT, &(int){size}, sizeof(int)));
    watch(f->fd, EPOLLIN, f);
  }
  drive(run_udp);
}
