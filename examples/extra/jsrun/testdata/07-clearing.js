// What is already due can still be cleared, but only by the matching function.
setImmediate(() => {
  setTimeout(() => process.nextTick(clearTimeout, doomed), 1);
  const doomed = setTimeout(console.log, 1, 'cleared timeout');
  clearImmediate(setTimeout(console.log, 1, 'timeout survives clearImmediate'));
  clearInterval(setTimeout(console.log, 1, 'timeout survives clearInterval'));
  queueMicrotask(() => clearImmediate(second));
  for (const until = Date.now() + 5; Date.now() < until;);
});
const second = setImmediate(console.log, 'cleared immediate');
clearTimeout(setImmediate(console.log, 'immediate survives clearTimeout'));
clearTimeout(undefined);
