package testbed

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// DatabasePassword is that of the user "app", who owns the database "shop".
const DatabasePassword = "never-in-the-store"

// notAsRoot is a command that believes it is an ordinary user, as PostgreSQL insists on.
func notAsRoot(args ...string) *exec.Cmd {
	if os.Geteuid() == 0 {
		args = append([]string{"unshare", "--user", "--map-user=65534", "--map-group=65534"}, args...)
	}
	return exec.Command(args[0], args[1:]...)
}

func run(t T, cmd *exec.Cmd, install string) {
	t.Helper()
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v (Debian: apt install %s)\n%s", cmd.Args, err, install, said)
	}
}

// TrustDatabases returns the variable by which a node trusts the certificate of the databases.
func TrustDatabases(t T) string {
	dir := t.TempDir()
	writeCertificate(t, dir)
	return "SSL_CERT_FILE=" + filepath.Join(dir, "cert.pem")
}

// writeCertificate puts cert.pem and key.pem in a folder. They are for 127.0.0.1, and the same each time.
func writeCertificate(t T, dir string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	WriteKeyPair(t, dir, &server.TLS.Certificates[0])
}

// WriteKeyPair puts a certificate and its key in a folder, as cert.pem and key.pem.
func WriteKeyPair(t T, dir string, pair *tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	Must(t, err)
	for name, block := range map[string]*pem.Block{
		"cert.pem": {Type: "CERTIFICATE", Bytes: pair.Certificate[0]},
		"key.pem":  {Type: "PRIVATE KEY", Bytes: key},
	} {
		Must(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
	}
}

func startDatabase(t T, cmd *exec.Cmd, whenReady string) *Process {
	t.Helper()
	p := Start(t, cmd)
	Eventually(t, "the database is ready", func() bool { return p.Ended() || strings.Contains(p.Output(), whenReady) })
	if p.Ended() {
		t.Fatalf("the database did not start")
	}
	return p
}

// StartPostgres returns the connection string of a new server, which has its default settings.
// With secure it takes only TLS, and otherwise has none.
func StartPostgres(t T, secure bool) string {
	t.Helper()
	p := NewPostgres(t)
	if !secure {
		return p.Start().URL()
	}
	writeCertificate(t, p.data)
	WriteFiles(t, p.data, "pg_hba.conf", "hostssl all all all scram-sha-256\n")
	return p.Start("--ssl=on", "--ssl_cert_file=cert.pem", "--ssl_key_file=key.pem").URL()
}

// StartMariaDB is StartPostgres for MariaDB.
func StartMariaDB(t T, secure bool) string {
	t.Helper()
	dir := WriteFiles(t, t.TempDir(), "init.sql",
		"CREATE DATABASE shop CHARACTER SET utf8mb4;\nGRANT ALL ON shop.* TO app@'%' IDENTIFIED BY '"+DatabasePassword+"';\n")
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--innodb-log-file-size=4M"}
	run(t, notAsRoot(slices.Concat([]string{"mariadb-install-db"}, common, []string{"--skip-test-db"})...),
		"mariadb-server-core mariadb-client-core")

	address := Address()
	host, port, _ := net.SplitHostPort(address)
	args := slices.Concat([]string{"mariadbd"}, common, []string{
		"--bind-address=" + host, "--port=" + port, "--socket=mariadb.sock", "--skip-name-resolve",
		"--init-file=" + filepath.Join(dir, "init.sql"),
	})
	if secure {
		writeCertificate(t, dir)
		args = append(args, "--require-secure-transport",
			"--ssl-cert="+filepath.Join(dir, "cert.pem"), "--ssl-key="+filepath.Join(dir, "key.pem"))
	} else {
		args = append(args, "--skip-ssl")
	}
	startDatabase(t, notAsRoot(args...), "ready for connections")
	return "mysql://app:" + DatabasePassword + "@" + address + "/shop"
}
