// Package websockets has only tests: evws against gorilla/websocket and coder/websocket, in both roles.
package websockets
