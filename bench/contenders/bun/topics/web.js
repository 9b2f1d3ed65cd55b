'use strict';

exports.web = () => {
  const init = { headers: { 'Content-Type': 'text/plain' } };
  const { port } = Bun.serve({
    hostname: '127.0.0.1', port: 0, idleTimeout: 120, development: false,
    fetch: () => new Response('Hello, World!', init),
  });
  console.log(`listening port=${port}`);
};
