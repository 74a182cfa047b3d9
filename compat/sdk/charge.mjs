// Creates one charge with stripe-node's default settings, at the address given.
import Stripe from 'stripe';

const {hostname, port} = new URL(process.argv[2]);
const stripe = new Stripe('sk_test_local', {host: hostname, port, protocol: 'http'});

// The exits are explicit, since the socket of a response that was retried keeps Node.js running.
try {
  const charge = await stripe.charges.create({amount: 2000, currency: 'usd'});
  process.stdout.write(charge.id, () => process.exit(0));
} catch (error) {
  process.stderr.write(error.message, () => process.exit(1));
}
