// What the libuv workloads share.
#pragma once

#include <uv.h>

#include "work.h"

// UV gives the result of a libuv call, or ends the program if it failed.
#define UV(call) ({ long result_ = (call); if (result_ < 0) fail("%s: %s", #call, uv_strerror(result_)); result_; })

// new_loop makes a loop. With watch=1 it watches a silent pipe, which does not keep it alive.
uv_loop_t *new_loop(void);
