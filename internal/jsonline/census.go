package jsonline

// The questions that a server of Node's asks about the connections that it has passed on,
// in server.getConnections and server.close, and their answers.
const (
	askCount  = "NODE_SOCKET_GET_COUNT"
	count     = "NODE_SOCKET_COUNT"
	askClosed = "NODE_SOCKET_NOTIFY_CLOSE"
	allClosed = "NODE_SOCKET_ALL_CLOSED"
)

// census counts the open connections that came from each server of Node's, to answer its
// questions. The zero value is ready for use.
type census struct {
	servers map[string]tally // only those with connections
}

type tally struct {
	open    int
	awaited bool
}

// opened counts a connection from the server called key.
func (c *census) opened(key string) {
	if c.servers == nil {
		c.servers = make(map[string]tally)
	}
	t := c.servers[key]
	t.open++
	c.servers[key] = t
}

// closed undoes opened, and returns the line to send, if one is due.
func (c *census) closed(key string) (line []byte) {
	t := c.servers[key]
	t.open--
	if t.open > 0 {
		c.servers[key] = t
		return nil
	}
	delete(c.servers, key)
	if !t.awaited {
		return nil
	}
	return Command{Name: allClosed, Key: key}.Line()
}

// answer returns the line to send now for a command, if there is one.
func (c *census) answer(question Command) (line []byte) {
	t := c.servers[question.Key]
	switch {
	case question.Name == askCount:
		return Command{Name: count, Key: question.Key, Count: &t.open}.Line()
	case question.Name != askClosed:
	case t.open == 0:
		return Command{Name: allClosed, Key: question.Key}.Line()
	default:
		t.awaited = true
		c.servers[question.Key] = t
	}
	return nil
}
