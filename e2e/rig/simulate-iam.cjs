// Reads a list of iam-simulate's simulations as JSON, and prints whether each is allowed.
const { readFileSync } = require("node:fs");
const { runSimulation } = require("@cloud-copilot/iam-simulate");

async function isAllowed(simulation) {
  const answer = await runSimulation(simulation, {});
  // The simulator drops a condition key that AWS's service reference does not list for the request.
  const problems = answer.errors ?? answer.result?.ignoredContextKeys;
  if (problems && Object.keys(problems).length > 0) {
    throw new Error(`${JSON.stringify(problems)} in ${JSON.stringify(simulation.request)}`);
  }
  return answer.overallResult === "Allowed";
}

Promise.all(JSON.parse(readFileSync(0, "utf8")).map(isAllowed)).then((all) => console.log(JSON.stringify(all)));
