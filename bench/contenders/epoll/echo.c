// The least that an echo server can do: one recv and one send for each event. It is the limit, not a
// usable server, since a send that does not fit holds up every connection.
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "work.h"

enum { MAX_EVENTS = 1024 };

static void watch(int epoll, int fd) {
  SYS(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}));
}

WORKLOAD(echo) {
  static char buffer[1 << 16];
  static struct epoll_event events[MAX_EVENTS];
  int epoll = SYS(epoll_create1(0)), listener = listen_on_loopback();
  watch(epoll, listener);
  for (;;) {
    int ready = epoll_wait(epoll, events, MAX_EVENTS, -1);
    for (int i = 0; i < ready; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        watch(epoll, SYS(accept(listener, NULL, NULL)));
        continue;
      }
      ssize_t n = recv(fd, buffer, sizeof buffer, 0);
      if (n > 0) expect("bytes sent", SYS(send(fd, buffer, n, 0)), n);
      else close(fd);
    }
  }
}
