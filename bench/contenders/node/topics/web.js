'use strict';

exports.web = () => {
  const hello = 'Hello, World!';
  const header = { 'Content-Type': 'text/plain', 'Content-Length': hello.length };
  const server = require('node:http').createServer({ keepAliveTimeout: 120_000 }, (_, reply) => reply.writeHead(200, header).end(hello));
  server.listen(0, '127.0.0.1', () => console.log(`listening port=${server.address().port}`));
};
