'use strict';
const { param } = require('../work');

// The workers end when the primary does.
exports.http = () => {
  const cluster = require('node:cluster');
  if (cluster.isPrimary) {
    let starting = param('workers');
    for (let i = 0; i < starting; i++) cluster.fork();
    cluster.on('listening', (_, { port }) => {
      if (--starting === 0) console.log(`listening port=${port}`);
    });
    return;
  }
  const greeting = `Hello from worker ${cluster.worker.id}, pid ${process.pid}\n`;
  const header = { 'Content-Type': 'text/plain; charset=utf-8', 'Content-Length': greeting.length };
  require('node:http').createServer((_, reply) => reply.writeHead(200, header).end(greeting)).listen(0, '127.0.0.1');
};
