// An interval that is always late still lets the other phases run.
let beat = 0;
const interval = setInterval(() => {
  console.log('beat', ++beat);
  setImmediate(console.log, 'immediate', beat);
  if (beat === 3) Promise.resolve(interval).then(clearInterval);
  for (const until = Date.now() + 5; Date.now() < until;);
}, 2);
