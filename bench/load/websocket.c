// WebSocket for the stream workloads, with ws=1. A few bursts of binary messages are framed in advance and
// sent in turn, so the generator masks nothing while it is timed. It answers no ping, so a sample must be
// shorter than the server's interval.
#include <sys/socket.h>

#include "load.h"

enum { BURSTS = 8 };

static char *requests, *replies;
static long request_size, reply_size; // of one burst

// frame writes a message, masked if there is a key, and returns its end.
static char *frame(char *p, const char *payload, long size, const char *key) {
  *p++ = 0x82;
  *p++ = (key ? 0x80 : 0) | (size < 126 ? size : 126);
  if (size >= 126) *p++ = size >> 8, *p++ = size;
  if (key) p = mempcpy(p, key, 4);
  for (long i = 0; i < size; i++) *p++ = payload[i] ^ (key ? key[i % 4] : 0);
  return p;
}

long ws_prepare(long depth, long size) {
  char *request = requests = zeroed(BURSTS * depth, size + 8), *reply = replies = zeroed(BURSTS * depth, size + 4);
  for (long i = 0; i < BURSTS * depth; i++) {
    request = frame(request, pattern(i), size, pattern(PERIOD / 2 + i));
    reply = frame(reply, pattern(i), size, NULL);
  }
  request_size = (request - requests) / BURSTS;
  return reply_size = (reply - replies) / BURSTS;
}

void ws_upgrade(int fd) {
  static const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                                "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
  expect("bytes sent", SYS(send(fd, request, strlen(request), 0)), strlen(request));
  // It peeks, since a frame may follow the response.
  char response[1024], *end = NULL;
  for (int64_t deadline = now_ns() + 10e9; !end;) {
    long n = SYS(recv(fd, response, sizeof response - 1, MSG_PEEK));
    if (n == 0 || now_ns() > deadline) fail("the server did not finish its response");
    response[n] = 0;
    end = strstr(response, "\r\n\r\n");
  }
  if (!strstr(response, " 101 ") || !strstr(response, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")) fail("the server did not upgrade");
  SYS(recv(fd, response, end + 4 - response, 0));
}

const char *ws_request(uint64_t offset, long *size) {
  return requests + offset / reply_size % BURSTS * (*size = request_size);
}

void ws_verify(const char *got, size_t n, uint64_t offset) {
  if (memcmp(got, replies + offset % (BURSTS * reply_size), n) != 0) fail("the server sent the wrong frames");
}
