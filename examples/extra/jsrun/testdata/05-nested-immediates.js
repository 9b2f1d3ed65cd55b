// An immediate that another one queues waits a round, and an overdue timer goes first.
setImmediate(() => {
  setImmediate(console.log, 'next round');
  setTimeout(console.log, 1, 'timer');
  process.nextTick(console.log, 'tick');
  for (const until = Date.now() + 5; Date.now() < until;);
});
setImmediate(console.log, 'same round');
