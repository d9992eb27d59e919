package hyperdrive

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// beginPostgres answers a driver's start-up, and returns the connection that it has logged in with, or nil.
func beginPostgres(ctx context.Context, o origin, d driver, takeSlot func() error) net.Conn {
	backend := pgproto3.NewBackend(d, d)
	for {
		message, err := backend.ReceiveStartupMessage()
		if err != nil {
			return nil
		}
		switch message := message.(type) {
		case *pgproto3.CancelRequest:
			passCancel(ctx, o, message)
			return nil
		case *pgproto3.StartupMessage:
			server, err := welcome(ctx, o, backend, message.Parameters, takeSlot)
			if err != nil {
				backend.Send(postgresError(err))
			}
			_ = backend.Flush()
			return server
		default:
			// It asks for encryption, which a socket within the machine does not need.
			_, _ = d.Write([]byte("N"))
		}
	}
}

// welcome logs in, and sends the driver what the database said as if it had logged in itself.
func welcome(
	ctx context.Context, o origin, backend *pgproto3.Backend, parameters map[string]string, takeSlot func() error,
) (net.Conn, error) {
	if err := takeSlot(); err != nil {
		return nil, err
	}
	delete(parameters, "user")
	delete(parameters, "database")
	conn, err := logInPostgres(ctx, o, parameters)
	if err != nil {
		return nil, err
	}
	err = conn.SyncConn(ctx)
	var taken *pgconn.HijackedConn
	if err == nil {
		taken, err = conn.Hijack()
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	backend.Send(&pgproto3.AuthenticationOk{})
	for name, value := range taken.ParameterStatuses {
		backend.Send(&pgproto3.ParameterStatus{Name: name, Value: value})
	}
	backend.Send(&pgproto3.BackendKeyData{ProcessID: taken.PID, SecretKey: taken.SecretKey})
	backend.Send(&pgproto3.ReadyForQuery{TxStatus: taken.TxStatus})
	return taken.Conn, nil
}

func postgresError(err error) *pgproto3.ErrorResponse {
	const cannotConnect = "08001"
	response := &pgproto3.ErrorResponse{Severity: "FATAL", Code: cannotConnect, Message: "Hyperdrive: " + err.Error()}
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		response.Code = refused.Code
	}
	return response
}

// passCancel needs no login: the key that the request has is the proof.
func passCancel(ctx context.Context, o origin, request *pgproto3.CancelRequest) {
	conn, err := dialPostgres(ctx, o)
	if err != nil {
		return
	}
	defer conn.Close()
	encoded, _ := request.Encode(nil)
	_, _ = conn.Write(encoded)
	// The database closes when it has acted.
	_, _ = conn.Read(make([]byte, 1))
}

// dialPostgres returns a connection that has TLS, unless it may do without.
func dialPostgres(ctx context.Context, o origin) (_ net.Conn, err error) {
	conn, err := o.dial(ctx, o.address())
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	request, _ := new(pgproto3.SSLRequest).Encode(nil)
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil {
		return nil, err
	}
	switch {
	case answer[0] == 'S':
		secure := tls.Client(conn, o.tlsConfig())
		return secure, secure.HandshakeContext(ctx)
	case answer[0] != 'N':
		return nil, errors.New("the server does not speak PostgreSQL's protocol")
	case !o.allowsPlain(conn):
		return nil, errNoTLS
	}
	return conn, nil
}

func logInPostgres(ctx context.Context, o origin, parameters map[string]string) (*pgconn.PgConn, error) {
	// This also reads the node's own PG variables and files, so all that those could give is replaced below.
	config, err := pgconn.ParseConfig("host=database sslmode=disable target_session_attrs=any")
	if err != nil {
		return nil, err
	}
	config.Host = o.Host
	config.Port = uint16(o.Port)
	config.Database = o.Name
	config.User = o.User
	config.Password = o.password
	config.RuntimeParams = parameters
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return dialPostgres(ctx, o) }
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		frontend := pgproto3.NewFrontend(r, w)
		frontend.SetMaxBodyLen(maxLoginMessage)
		return frontend
	}
	return pgconn.ConnectConfig(ctx, config)
}

func checkPostgres(ctx context.Context, o origin) error {
	conn, err := logInPostgres(ctx, o, nil)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}
