import { route } from "../../../routes.js";
import * as workflows from "../../../workflows/all.js";

export const POST = (request) => route(request, workflows);
