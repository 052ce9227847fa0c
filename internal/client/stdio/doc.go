// Package stdio connects a client's standard streams to a command that runs as a Mesos task.
//
// Mesos gives a task no input, and logs its output in the sandbox. So the task is a script,
// task.sh, that runs the command on named pipes. For each stream the client starts a session
// (a nested container that the agent connects to an HTTP call), in which session.sh joins
// that call to the pipes NAME.ask and NAME.reply. The host needs only sh and coreutils.
//
// An agent buffers a session's traffic without limit, and ends all sessions when it restarts.
// So each stream moves in numbered steps. The task announces a step, in NAME.reply and in the
// file NAME.step, and data moves only right after the client has asked:
//
//	output   task: step 1, I have data    client: send it    task: step 2, DATA, end of round
//	input    client: LENGTH, DATA         task: step 1, the command's pipe has it
//
// A session that breaks between steps is opened again, and nothing is lost. One that breaks
// with data under way has cut the stream short. The command sees the end of its input only
// after the client has sent a length of 0, and the client knows that it has all output only
// from a mark that the task writes behind it.
//
// In a task that is not the client's own, Exec runs task.sh in a further session, Terminal runs
// a command on a terminal of the agent's, and Put writes files.
package stdio
