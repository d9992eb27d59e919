package hyperdrive

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/charset"
)

// In MySQL's protocol the server speaks first, and the two sides agree on capabilities that change
// what later packets look like. So the driver gets the database's own greeting with fewer capabilities,
// and the node logs in with just those that the driver chose.

// chosenCapabilities are those that a driver may choose, and the node then asks for.
var chosenCapabilities = []uint32{
	mysql.CLIENT_FOUND_ROWS, mysql.CLIENT_IGNORE_SPACE, mysql.CLIENT_MULTI_STATEMENTS, mysql.CLIENT_MULTI_RESULTS,
	mysql.CLIENT_PS_MULTI_RESULTS,
}

// loginCapabilities bear only on the login, or are always on.
const loginCapabilities = mysql.CLIENT_LONG_PASSWORD | mysql.CLIENT_LONG_FLAG | mysql.CLIENT_CONNECT_WITH_DB |
	mysql.CLIENT_PROTOCOL_41 | mysql.CLIENT_TRANSACTIONS | mysql.CLIENT_SECURE_CONNECTION | mysql.CLIENT_PLUGIN_AUTH

const (
	packetHead = 4
	// defaultCollation is utf8mb4_general_ci, which MySQL and MariaDB both have.
	defaultCollation = 45
)

// okPacket says that no rows changed, that autocommit is on, and that there are no warnings.
var okPacket = []byte{mysql.OK_HEADER, 0, 0, byte(mysql.SERVER_STATUS_AUTOCOMMIT), 0, 0, 0}

var errNotMySQL = errors.New("the server does not speak MySQL's protocol")

func readPacket(r io.Reader) ([]byte, error) {
	var head [packetHead]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(head[:]) & 0xffffff
	if size > maxLoginMessage {
		return nil, errNotMySQL
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(r, payload)
	return payload, err
}

func packet(sequence byte, payload []byte) []byte {
	head := binary.LittleEndian.AppendUint32(nil, uint32(sequence)<<24|uint32(len(payload)))
	return append(head, payload...)
}

func errorPacket(err error) []byte {
	code := uint16(mysql.ER_UNKNOWN_ERROR)
	if refused, ok := errors.AsType[*mysql.MyError](err); ok {
		code = refused.Code
	}
	payload := binary.LittleEndian.AppendUint16([]byte{mysql.ERR_HEADER}, code)
	return append(payload, "#HY000Hyperdrive: "+err.Error()...)
}

// greeting is a server's first packet.
type greeting struct {
	payload []byte
	// low and high are where the two halves of the capabilities are.
	low, high int
}

func parseGreeting(payload []byte) (greeting, error) {
	const errorText = 3
	if len(payload) > errorText && payload[0] == mysql.ERR_HEADER {
		return greeting{}, fmt.Errorf("the database refuses: %.300q", payload[errorText:])
	}
	// After the server's version come the connection's ID, 8 bytes of a challenge and a filler.
	// A collation and the status lie between the capabilities' halves.
	versionEnd := bytes.IndexByte(payload, 0)
	g := greeting{payload: payload, low: versionEnd + 1 + 4 + 8 + 1}
	g.high = g.low + 2 + 1 + 2
	// The rest begins with the challenge's length, and 10 reserved bytes.
	if versionEnd < 1 || payload[0] != mysql.ClassicProtocolVersion || len(payload) < g.high+2+1+10 {
		return greeting{}, errNotMySQL
	}
	return g, nil
}

func (g greeting) capabilities() uint32 {
	return uint32(binary.LittleEndian.Uint16(g.payload[g.high:]))<<16 | uint32(binary.LittleEndian.Uint16(g.payload[g.low:]))
}

// forDriver returns the greeting with only the capabilities that the node can pass on.
func (g greeting) forDriver() []byte {
	offered := loginCapabilities
	for _, capability := range chosenCapabilities {
		offered |= capability
	}
	offered &= g.capabilities()
	payload := slices.Clone(g.payload)
	binary.LittleEndian.PutUint16(payload[g.low:], uint16(offered))
	binary.LittleEndian.PutUint16(payload[g.high:], uint16(offered>>16))
	// MariaDB has capabilities of its own among the reserved bytes.
	clear(payload[g.high+3 : g.high+13])
	return payload
}

// greeted is a connection whose greeting has been read. Reading from it gives that again.
type greeted struct {
	net.Conn
	greeting greeting
	// in is limited until the login is over, as the client library takes a packet of any size.
	in io.LimitedReader
}

func (g *greeted) Read(p []byte) (int, error) { return g.in.Read(p) }

func dialMySQL(ctx context.Context, o origin) (*greeted, error) {
	conn, err := o.dial(ctx, o.address())
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	g := &greeted{Conn: conn}
	payload, err := readPacket(conn)
	if err == nil {
		g.greeting, err = parseGreeting(payload)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	g.in = io.LimitedReader{R: io.MultiReader(bytes.NewReader(packet(0, payload)), conn), N: 4 * maxLoginMessage}
	return g, nil
}

// logInMySQL closes the connection if it fails.
func logInMySQL(
	ctx context.Context, o origin, g *greeted, capabilities uint32, collationID byte,
) (_ *client.Conn, err error) {
	defer func() {
		// The library reads past the end of a packet that is too short, and the server is any tenant's.
		if recover() != nil {
			err = errNotMySQL
		}
		if err != nil {
			_ = g.Close()
		}
		g.in.N = math.MaxInt64
	}()
	dial := func(context.Context, string, string) (net.Conn, error) { return g, nil }
	return client.ConnectWithDialer(ctx, "tcp", o.address(), o.User, o.password, o.Name, dial, func(c *client.Conn) error {
		if g.greeting.capabilities()&mysql.CLIENT_SSL != 0 {
			c.SetTLSConfig(o.tlsConfig())
		} else if !o.allowsPlain(g) {
			return errNoTLS
		}
		c.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES)
		c.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
		for _, capability := range chosenCapabilities {
			if capabilities&capability == 0 {
				continue
			}
			if err := c.SetCapability(capability); err != nil {
				return err
			}
		}
		collation, err := charset.GetCollationByID(int(collationID))
		if err != nil {
			return err
		}
		return c.SetCollation(collation.Name)
	})
}

// beginMySQL answers a driver's login, and returns the connection that it has logged in with, or nil.
func beginMySQL(ctx context.Context, o origin, d driver, takeSlot func() error) net.Conn {
	var g *greeted
	err := takeSlot()
	if err == nil {
		g, err = dialMySQL(ctx, o)
	}
	if err != nil {
		_, _ = d.Write(packet(0, errorPacket(err)))
		return nil
	}
	_, _ = d.Write(packet(0, g.greeting.forDriver()))

	// The answer begins with the capabilities, the largest packet's size and the collation.
	const collationAt = 4 + 4
	answer, err := readPacket(d)
	if err != nil || len(answer) <= collationAt {
		_ = g.Close()
		return nil
	}
	conn, err := logInMySQL(ctx, o, g, binary.LittleEndian.Uint32(answer), answer[collationAt])
	if err != nil {
		_, _ = d.Write(packet(2, errorPacket(err)))
		return nil
	}
	_, _ = d.Write(packet(2, okPacket))
	return conn.Conn.Conn
}

func checkMySQL(ctx context.Context, o origin) error {
	g, err := dialMySQL(ctx, o)
	if err != nil {
		return err
	}
	conn, err := logInMySQL(ctx, o, g, 0, defaultCollation)
	if err != nil {
		return err
	}
	return conn.Quit()
}
