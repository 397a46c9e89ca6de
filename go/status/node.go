package status

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"vmdriver.invalid/vmdriver"
)

const (
	reasonNodeStartupTimeout    = "NodeStartupTimeout"
	reasonNodeNotReady          = "NodeNotReady"
	reasonNodeNotFound          = "NodeNotFound"
	reasonNodeWithoutProviderID = "NodeWithoutProviderID"
	nodeDeleted                 = "the Node was deleted"
	// A failure's message has 1,024 bytes, and must also hold our own text.
	maxNodeMessage = 512
)

// NodeReport is what a Node says of itself.
type NodeReport struct {
	Name string
	// Ready, Reason and Message are those of its Ready condition.
	Ready           bool
	Reason, Message string
	// LacksProviderID says that it has the VM's host name or address, but not the VM's provider id.
	LacksProviderID bool
}

// complaint is why it is not Ready, in its own words.
func (n *NodeReport) complaint() string {
	if n.Ready {
		return ""
	}
	parts := slices.DeleteFunc([]string{n.Reason, n.Message}, func(part string) bool { return part == "" })
	return oneLine(strings.Join(parts, ": "), maxNodeMessage)
}

// oneLine makes text one line of at most limit bytes that cannot steer a terminal.
func oneLine(text string, limit int) string {
	line := strings.Join(strings.FieldsFunc(text, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.In(r, unicode.Cc, unicode.Bidi_Control)
	}), " ")
	if len(line) > limit {
		return cut(line, limit-len("...")) + "..."
	}
	return line
}

// isUnhealthyNode says whether a Node that had joined is not Ready, or is gone.
func (f *Failure) isUnhealthyNode() bool {
	return f != nil && (f.Reason == reasonNodeNotReady || f.Reason == reasonNodeNotFound)
}

// isAboutJoinedNode says whether the VM may be sound, and the fault lies with a Node that has joined.
func (f *Failure) isAboutJoinedNode() bool {
	return f.isUnhealthyNode() || f != nil && f.Reason == reasonNodeWithoutProviderID
}

func (f *Failure) isStartupTimeout() bool {
	return f != nil && f.Reason == reasonNodeStartupTimeout
}

// isSameNodeTrouble says whether both are one spell of trouble with the Node, whose own words may
// change meanwhile.
func (f *Failure) isSameNodeTrouble(other *Failure) bool {
	return f.isUnhealthyNode() && other.isUnhealthyNode() || f.isStartupTimeout() && other.isStartupTimeout()
}

// nodeSeen records the Node, and fails the machine if none has been Ready in time.
func (u *update) nodeSeen(node *NodeReport, startupTimeout time.Duration) {
	if u.ProvisionedAt.IsZero() {
		return
	}
	u.NodeName, u.NodeReady, u.NodeMessage = "", false, ""
	if node != nil {
		u.NodeName, u.NodeReady, u.NodeMessage = node.Name, node.Ready && !node.LacksProviderID, node.complaint()
		// A lost status no longer says whether the Node was ever Ready. Taking it for one that was
		// not would replace it at the startup timeout, however many others are in the same state.
		if (node.Ready || u.WasLost()) && u.JoinedAt.IsZero() {
			u.JoinedAt, u.Finding = u.moment.stamp(), nil
		}
	}
	timedOut := u.LastFailure.isStartupTimeout()
	switch waited := u.moment.since(u.ProvisionedAt); {
	case u.Deleting:
	case !u.JoinedAt.IsZero():
		if timedOut {
			u.succeed(OperationHealthCheck, "The Node has joined")
		}
	case waited < startupTimeout:
		if timedOut {
			u.succeed(OperationHealthCheck, "The Node has been given more time")
		}
		u.requeueAfter = startupTimeout - waited
	case timedOut || !u.isBroken():
		message := fmt.Sprintf("no Node became Ready within %ds of the launch", int64(startupTimeout.Seconds()))
		failure := failedDependency(reasonNodeStartupTimeout, u.withFinding(u.withComplaint(message)), u.startupRemedy())
		u.fail(OperationHealthCheck, u.Finding.blamedFor(failure), false)
	}
}

// judgeJoinedNode fails the machine while a Node that had joined is not in order.
func (u *update) judgeJoinedNode(node *NodeReport) {
	if u.Deleting || u.JoinedAt.IsZero() {
		return
	}
	aboutNode := u.LastFailure.isAboutJoinedNode()
	switch trouble := u.trouble(node); {
	case trouble == nil && aboutNode:
		u.succeed(OperationHealthCheck, "The Node is Ready")
	// A dead VM is the cause of its Node's trouble, and must not be hidden behind it.
	case trouble != nil && (aboutNode || !u.isBroken()):
		// A Node often comes right with nobody acting.
		trouble.Retryable = true
		u.fail(OperationHealthCheck, trouble, false)
	}
}

func (s *MachineStatus) trouble(node *NodeReport) *vmdriver.Error {
	switch {
	case node == nil:
		return failedDependency(reasonNodeNotFound, nodeDeleted,
			"Restart the kubelet so that it registers again, or delete the machine.")
	case !node.Ready:
		return failedDependency(reasonNodeNotReady, s.notReady(),
			"Read the Node's conditions, and check its kubelet and network plugin.")
	case node.LacksProviderID:
		return failedDependency(reasonNodeWithoutProviderID, "the Node is Ready, but does not have the VM's provider id",
			"Run the AWS cloud controller manager, or start the kubelet with --provider-id.")
	default:
		return nil
	}
}

// startupRemedy goes by the Node's complaint. A kubelet that says why it is not Ready has booted and
// joined, so its console and route are sound.
func (s *MachineStatus) startupRemedy() string {
	complaint := strings.ToLower(s.NodeMessage)
	mentions := func(word string) bool { return strings.Contains(complaint, word) }
	switch {
	case slices.ContainsFunc([]string{"cni", "networkplugin", "network plugin"}, mentions):
		return "Install a network plugin (CNI), or find out why its pod does not run on this Node."
	case strings.HasPrefix(complaint, "kubeletnotready"):
		return "Fix what the Node reports: its kubelet runs and has reached the API server."
	default:
		return "Check the VM's console output, its user data and its route to the API server."
	}
}

func (s *MachineStatus) notReady() string {
	return s.withComplaint("the Node is not Ready")
}

func (s *MachineStatus) withComplaint(message string) string {
	if s.NodeMessage == "" {
		return message
	}
	return message + ": " + s.NodeMessage
}
