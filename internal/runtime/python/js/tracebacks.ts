// Leaves in a Python exception what its reader needs.

/** A frame of Hearth's own Python or of the import system, with the lines that quote its code. */
const ownFrame = /^ {2}File "(<frozen importlib|\/lib\/[^"]*\/(_hearth|_cloudflare|importlib)\/).*\n( {4}.*\n)*/gm;

/** Logs keep the start of a long message, and the end of a traceback matters most. */
const maxLength = 8000;

/** The message of a PythonError is the traceback. Its stack is Pyodide's. */
export function rethrow(error: unknown): never {
  if (!(error instanceof Error) || error.name !== "PythonError") throw error;
  const traceback = error.message.replace(ownFrame, "");
  const message = traceback.length > maxLength ? `…${traceback.slice(-maxLength)}` : traceback;
  throw Object.assign(new Error(message), { name: error.name, stack: `${error.name}: ${message}` });
}
