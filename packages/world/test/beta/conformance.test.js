import { createTestSuite } from "@workflow/world-testing";

createTestSuite("@hearth-workers/world");
