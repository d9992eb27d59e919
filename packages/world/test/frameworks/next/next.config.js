import { dirname } from "node:path";
import { withWorkflow } from "workflow/next";

// The packages are in the folder above.
export default withWorkflow({ turbopack: { root: dirname(process.cwd()) } });
