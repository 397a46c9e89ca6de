package supervisor

import (
	"bufio"
	"io"
	"regexp"

	"k8s.io/klog/v2"
)

// A line of the driver's log has a time, a level and the rest.
var logLine = regexp.MustCompile(`^\d\S+Z ([A-Z]+) +(.*)`)

// relayLog copies the driver's log to the machine controller's until it ends. Gardener's log collector
// reads a line's severity only from klog's format.
func relayLog(log io.Reader) {
	lines := bufio.NewReaderSize(log, 64<<10)
	for {
		// A longer line comes in pieces.
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		level, text := "", string(line)
		if parts := logLine.FindStringSubmatch(text); parts != nil {
			level, text = parts[1], parts[2]
		}
		switch level {
		case "ERROR":
			klog.Error("vmdriver: ", text)
		case "WARN":
			klog.Warning("vmdriver: ", text)
		default:
			klog.Info("vmdriver: ", text)
		}
	}
}
