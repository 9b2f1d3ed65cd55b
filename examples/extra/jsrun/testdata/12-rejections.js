// A rejection can wait for its handler until the queues are empty, and no longer.
const saved = Promise.reject(new Error('saved'));
queueMicrotask(() => process.nextTick(() => saved.catch((error) => console.log(error.message))));
setImmediate(() => {
  const lost = Promise.reject(new Error('lost'));
  setImmediate(() => lost.catch(() => console.log('too late')));
  queueMicrotask(() => process.nextTick(console.log, 'last words'));
});
setImmediate(console.log, 'never');
