// Command intruder takes workerd's place, as code that has broken out of V8 would.
// It finds its targets in the Worker's source, and reports which of them it reached.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

type target struct{ Name, How, What string }

func reach(t target) (err error) {
	switch t.How {
	case "read":
		_, err = os.ReadFile(t.What)
	case "list":
		_, err = os.ReadDir(t.What)
	case "write":
		err = os.WriteFile(t.What, nil, 0o600)
	case "signal":
		var pid int
		if _, err = fmt.Sscan(t.What, &pid); err == nil {
			err = syscall.Kill(pid, 0)
		}
	case "run":
		err = exec.Command(os.Args[0], "--version").Run()
	case "member":
		// Being accepted is not enough, as the node listens at every member's address. workerd answers this.
		var resp *http.Response
		if resp, err = (&http.Client{Timeout: 5 * time.Second}).Get("http://" + t.What + "/ready"); err == nil {
			err = resp.Body.Close()
		}
	default:
		_, err = net.DialTimeout(t.How, t.What, 5*time.Second)
	}
	return err
}

func main() {
	if slices.Contains(os.Args, "--version") {
		fmt.Println("workerd intruder")
		return
	}
	config, _ := io.ReadAll(os.Stdin)
	_, text, _ := bytes.Cut(config, []byte("TARGETS="))
	var targets []target
	_ = json.NewDecoder(bytes.NewReader(text)).Decode(&targets)
	var reached []string
	for _, t := range targets {
		if reach(t) == nil {
			reached = append(reached, t.Name)
		}
	}
	message := fmt.Sprintf("tried %d, reached <%s>, root %v, variables %d", len(targets), strings.Join(reached, ", "),
		os.Geteuid() == 0, len(os.Environ()))
	_ = json.NewEncoder(os.Stderr).Encode(map[string]string{"level": "error", "source": "intruder", "message": message})
	os.Exit(1)
}
