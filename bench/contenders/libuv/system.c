#include <fcntl.h>

#include "loop.h"

static const char DATA_FILE[] = "build/data";

static uv_loop_t *loop;
static long unstarted, finished, size;
static int file;

// A slot is one of the operations in flight. Its request comes first, so that the two share an address.
struct slot {
  uv_fs_t request;
  uv_buf_t buffer;
};

static void (*begin)(struct slot *slot);

static void refill(struct slot *slot) {
  if (unstarted == 0) return;
  unstarted--;
  begin(slot);
}

static void finish(uv_fs_t *request) {
  finished++;
  uv_fs_req_cleanup(request);
  refill((struct slot *)request);
}

static void run_in_flight(long n) {
  long flight = param("flight");
  struct slot *slots = zeroed(flight, sizeof *slots);
  char *bytes = zeroed(flight, size = param("size"));
  unstarted = n, finished = 0;
  for (long i = 0; i < flight; i++) {
    slots[i].buffer = uv_buf_init(bytes + i * size, size);
    refill(&slots[i]);
  }
  uv_run(loop, UV_RUN_DEFAULT);
  expect("operations", finished, n);
  free(bytes);
  free(slots);
}

static void on_stat(uv_fs_t *request) {
  UV(request->result);
  expect("size", request->statbuf.st_size, size);
  finish(request);
}

static void begin_stat(struct slot *slot) { UV(uv_fs_stat(loop, &slot->request, DATA_FILE, on_stat)); }

WORKLOAD(stat) {
  loop = new_loop(), begin = begin_stat;
  report(measure(run_in_flight));
}

static void on_read(uv_fs_t *request) {
  char *last = ((struct slot *)request)->buffer.base + size - 1;
  expect("bytes read", request->result, size);
  expect("last byte", *last, 'x');
  *last = 0;
  finish(request);
}

static void begin_read(struct slot *slot) { UV(uv_fs_read(loop, &slot->request, file, &slot->buffer, 1, 0, on_read)); }

WORKLOAD(read) {
  loop = new_loop(), begin = begin_read, file = SYS(open(DATA_FILE, O_RDONLY));
  report(measure(run_in_flight));
}
