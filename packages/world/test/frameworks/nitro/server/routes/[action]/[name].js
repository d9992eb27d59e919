import { route } from "../../../routes.js";
import * as workflows from "../../../workflows/all.js";

export default (event) => route(event.req, workflows);
