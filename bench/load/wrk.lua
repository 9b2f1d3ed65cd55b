-- An argument is what to send each time, in place of wrk's own request. It may be several requests.
function init(args)
  local text = args[1]
  if text then
    request = function() return text end
  end
end

-- Adds a line for the harness to wrk's report. wrk counts in microseconds.
function done(summary, latency)
  local e = summary.errors
  print(string.format("result ops=%d ns=%f p50=%f p99=%f errors=%d",
    summary.requests, summary.duration * 1e3 / summary.requests,
    latency:percentile(50) * 1e3, latency:percentile(99) * 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
