// Reads lines as a Node server might, and prints each one's value again.
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) console.log(JSON.stringify(JSON.parse(line)));
