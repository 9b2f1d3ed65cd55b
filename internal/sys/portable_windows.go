package sys

import (
	"crypto/rand"
	"errors"
	"os"
	"syscall"
	"unsafe"

	"github.com/evloop/evloop/internal/oserr"
)

// Both libraries are among those that Windows loads from its own folder alone.
var (
	createNamedPipe      = syscall.NewLazyDLL("kernel32.dll").NewProc("CreateNamedPipeW")
	peekNamedPipe        = syscall.NewLazyDLL("kernel32.dll").NewProc("PeekNamedPipe")
	queryInformationFile = syscall.NewLazyDLL("ntdll.dll").NewProc("NtQueryInformationFile")
)

// DupFD returns a duplicate of a handle, which children do not inherit.
func DupFD(fd int) (int, error) {
	self, _ := syscall.GetCurrentProcess() // a constant
	var dup syscall.Handle
	err := syscall.DuplicateHandle(self, syscall.Handle(fd), self, &dup, 0, false, syscall.DUPLICATE_SAME_ACCESS)
	return int(dup), os.NewSyscallError("DuplicateHandle", err)
}

// Close closes a handle that has no error left to report: a pipe or a duplicate.
func Close(fd int) { _ = syscall.CloseHandle(syscall.Handle(fd)) }

// IsDevice reports false, since no console hangs up as a terminal does.
func IsDevice(int) bool { return false }

// IsTerminal reports whether fd is a console.
func IsTerminal(fd int) bool { return syscall.GetConsoleMode(syscall.Handle(fd), new(uint32)) == nil }

// IsPipe reports whether fd is a pipe or a socket.
func IsPipe(fd int) bool { return fileType(fd) == syscall.FILE_TYPE_PIPE }

// PipeIsReadable reports whether a read would return at once, with input or an error.
func PipeIsReadable(fd int) bool {
	var waiting uint32
	ok, _, _ := peekNamedPipe.Call(uintptr(fd), 0, 0, 0, uintptr(unsafe.Pointer(&waiting)), 0)
	return ok == 0 || waiting > 0
}

// Allows reports whether fd was opened for an access, which is O_RDONLY or O_WRONLY.
func Allows(fd, access int) bool {
	const accessInformation, readData, writeData = 8, 1, 2
	granted, _ := queryFile(fd, accessInformation) // nothing on failure
	if access == syscall.O_RDONLY {
		return granted&readData != 0
	}
	return granted&writeData != 0
}

// IsOverlapped reports whether fd allows calls that do not block a thread, or each other.
func IsOverlapped(fd int) bool {
	const modeInformation, synchronous = 16, 0x30
	mode, ok := queryFile(fd, modeInformation)
	return ok && mode&synchronous == 0
}

// NamedPipe returns the ends of a pipe, which children do not inherit. Ours has an access
// as in package os, and is overlapped, which no anonymous pipe can be. Theirs is overlapped
// only if it goes both ways.
func NamedPipe(access int) (ours, theirs int, err error) {
	const inbound, outbound, firstInstance, rejectRemote, bufferSize = 1, 2, 0x80000, 8, 64 << 10
	const readAttributes = 0x80
	var direction uintptr
	var theirAccess, theirFlags uint32
	switch access {
	case os.O_RDONLY:
		direction, theirAccess = inbound, syscall.GENERIC_WRITE|readAttributes
	case os.O_WRONLY:
		direction, theirAccess = outbound, syscall.GENERIC_READ|syscall.FILE_WRITE_ATTRIBUTES
	default:
		direction, theirAccess = inbound|outbound, syscall.GENERIC_READ|syscall.GENERIC_WRITE
		theirFlags = syscall.FILE_FLAG_OVERLAPPED
	}
	name, _ := syscall.UTF16PtrFromString(`\\.\pipe\evloop-` + rand.Text()) // it holds no NUL
	// The pipe has one instance, so if a stranger connects first, CreateFile fails.
	server, _, err := createNamedPipe.Call(uintptr(unsafe.Pointer(name)),
		direction|firstInstance|syscall.FILE_FLAG_OVERLAPPED, rejectRemote, 1, bufferSize, bufferSize, 0, 0)
	if syscall.Handle(server) == syscall.InvalidHandle {
		return -1, -1, os.NewSyscallError("CreateNamedPipe", err)
	}
	client, err := syscall.CreateFile(name, theirAccess, 0, nil, syscall.OPEN_EXISTING, theirFlags, 0)
	if err != nil {
		Close(int(server))
		return -1, -1, os.NewSyscallError("CreateFile", err)
	}
	return int(server), int(client), nil
}

func queryFile(fd int, class uintptr) (value uint32, ok bool) {
	var statusBlock [2]uintptr
	status, _, _ := queryInformationFile.Call(uintptr(fd), uintptr(unsafe.Pointer(&statusBlock)),
		uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), class)
	return value, status == 0
}

func fileType(fd int) uint32 {
	kind, _ := syscall.GetFileType(syscall.Handle(fd)) // unknown on failure
	return kind
}

func isDisk(fd int) bool { return fileType(fd) == syscall.FILE_TYPE_DISK }

// cancelCalls makes the reads and writes in progress on fd fail.
func cancelCalls(fd int) bool {
	_ = syscall.CancelIoEx(syscall.Handle(fd), nil) // there may be none yet
	return true
}

// blockingFile goes through package os, which speaks UTF-16 to a console.
type blockingFile struct{ *os.File }

func openBlocking(fd int) blockingFile { return blockingFile{os.NewFile(uintptr(fd), "")} }

func (f blockingFile) Read(p []byte) (int, error)  { return bare(f.File.Read(p)) }
func (f blockingFile) Write(p []byte) (int, error) { return bare(f.File.Write(p)) }

// bare takes the nameless file out of an error. A cancelled call fails with EAGAIN.
func bare(n int, err error) (int, error) {
	if errors.Is(err, syscall.ERROR_OPERATION_ABORTED) || errors.Is(err, os.ErrClosed) {
		return n, syscall.EAGAIN
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		err = failed.Err
	}
	return n, oserr.Match(err)
}

// PendingError returns a socket's error.
func PendingError(fd int) error {
	const soError = 0x1007
	code, err := syscall.GetsockoptInt(syscall.Handle(fd), syscall.SOL_SOCKET, soError)
	if err != nil || code == 0 {
		return nil
	}
	return oserr.Match(syscall.Errno(code))
}

// LostPeer cannot tell, since a socket keeps its peer's name after a reset.
func LostPeer(int) error { return nil }
