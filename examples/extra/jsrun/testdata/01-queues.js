// Five ways to say "later". Which comes first?
setImmediate(() => {
  setTimeout(() => console.log('timeout'), 0);
  queueMicrotask(() => console.log('microtask'));
  Promise.resolve().then(() => console.log('promise'));
  process.nextTick(() => console.log('tick'));
  console.log('immediate');
});
console.log('script');
