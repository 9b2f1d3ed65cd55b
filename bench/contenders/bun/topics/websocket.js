// The WebSocket workloads of internal/work, on Bun.serve and its own publish.
'use strict';

function serve(websocket) {
  const server = Bun.serve({
    hostname: '127.0.0.1',
    port: 0,
    fetch(request, server) {
      if (!server.upgrade(request)) return new Response(null, { status: 400 });
    },
    websocket,
  });
  console.log(`listening port=${server.port}`);
  return server;
}

exports['ws-echo'] = () => serve({ message: (ws, message) => void ws.sendBinary(message) });

exports['ws-broadcast'] = () => {
  const server = serve({
    open(ws) {
      ws.subscribe('all');
      ws.sendBinary(Buffer.from('+'));
    },
    message: (_, message) => void server.publish('all', message),
  });
};
