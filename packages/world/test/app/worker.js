import { route } from "./routes.js";
import * as workflows from "./workflows.js";

export default { fetch: (request) => route(request, workflows) };
