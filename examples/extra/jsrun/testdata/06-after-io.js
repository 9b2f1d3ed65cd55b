// After I/O an immediate always beats a timer, even one that is overdue.
require('fs').readFile(__filename, 'utf8', (error, text) => {
  setTimeout(console.log, 0, 'timeout');
  setImmediate(console.log, 'immediate');
  Promise.resolve('promise').then(console.log);
  process.nextTick(console.log, 'tick');
  console.log(error, text.slice(3, 12));
  for (const until = Date.now() + 5; Date.now() < until;);
});
