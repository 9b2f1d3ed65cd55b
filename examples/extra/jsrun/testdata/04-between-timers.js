// Ticks and promises run between two timers that are due together.
for (const name of ['a', 'b']) {
  setTimeout(() => {
    Promise.resolve().then(() => process.nextTick(console.log, name, 'tick from promise'));
    queueMicrotask(() => console.log(name, 'microtask'));
    process.nextTick(console.log, name, 'tick');
    console.log(name);
  }, 1);
}
for (const until = Date.now() + 5; Date.now() < until;);
