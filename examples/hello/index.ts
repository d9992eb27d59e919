interface Env {
  GREETING: string;
}

export default {
  fetch(request, env) {
    return new Response(`${env.GREETING} from data center ${request.cf?.colo}\n`);
  },
} satisfies ExportedHandler<Env>;
