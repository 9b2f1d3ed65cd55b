// The stream workloads, which internal/work/server.go describes. All connections share one read
// buffer, and writes go through uv_try_write, so that nothing is allocated while the kernel keeps up.
#include "loop.h"

static size_t size;
static int batch;
static uv_stream_t **subscribers; // NULL unless fanning out
static long subscribed, capacity;

// A handle's data points to the start of a message while the rest has yet to arrive.
struct kept {
  size_t len;
  char bytes[];
};

static char input[1 << 16];

static void on_written(uv_write_t *request, int status) { free(request); }

static void send_bytes(uv_stream_t *to, char *p, size_t n) {
  uv_buf_t buf = uv_buf_init(p, n);
  int sent = uv_try_write(to, &buf, 1);
  size_t left = n - (sent == UV_EAGAIN ? 0 : UV(sent));
  if (left == 0) return;
  uv_write_t *request = zeroed(1, sizeof *request + left);
  buf = uv_buf_init(memcpy(request + 1, p + n - left, left), left);
  UV(uv_write(request, to, &buf, 1, on_written));
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buf) {
  struct kept *kept = handle->data;
  size_t len = kept ? kept->len : 0;
  *buf = uv_buf_init(input + len, sizeof input - len);
}

static void on_closed(uv_handle_t *handle) {
  free(handle->data);
  free(handle);
}

static void on_read(uv_stream_t *from, ssize_t got, const uv_buf_t *buf) {
  if (got < 0) {
    if (subscribers) fail("a subscriber left");
    uv_close((uv_handle_t *)from, on_closed);
    return;
  }
  char *p = input;
  size_t left = got;
  struct kept *kept = from->data;
  if (kept) {
    memcpy(input, kept->bytes, kept->len);
    left += kept->len;
    free(kept);
    from->data = NULL;
  }
  while (left >= size) {
    size_t n = batch ? left - left % size : size;
    if (!subscribers) send_bytes(from, p, n);
    for (long i = 0; i < subscribed; i++) send_bytes(subscribers[i], p, n);
    p += n, left -= n;
  }
  if (left > 0) {
    from->data = kept = zeroed(1, sizeof *kept + left);
    memcpy(kept->bytes, p, kept->len = left);
  }
}

static void on_connection(uv_stream_t *listener, int status) {
  UV(status);
  uv_tcp_t *tcp = zeroed(1, sizeof *tcp);
  uv_stream_t *stream = (uv_stream_t *)tcp;
  UV(uv_tcp_init(listener->loop, tcp));
  UV(uv_accept(listener, stream));
  UV(uv_read_start(stream, on_alloc, on_read));
  if (!subscribers) return;
  if (subscribed == capacity) fail("too many subscribers");
  subscribers[subscribed++] = stream;
  send_bytes(stream, "+", 1);
}

static void serve(size_t message_size, int batched) {
  size = message_size, batch = batched;
  uv_tcp_t listener;
  UV(uv_tcp_init(new_loop(), &listener));
  UV(uv_tcp_open(&listener, listen_on_loopback()));
  UV(uv_listen((uv_stream_t *)&listener, SOMAXCONN, on_connection));
  uv_run(listener.loop, UV_RUN_DEFAULT);
}

WORKLOAD(echo) { serve(1, 1); }

WORKLOAD(reply) { serve(param("size"), param("batch")); }

WORKLOAD(fanout) {
  subscribers = zeroed(capacity = param("conns"), sizeof *subscribers);
  serve(param("size"), param("batch"));
}
