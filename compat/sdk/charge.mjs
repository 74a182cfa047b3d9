// Creates one charge with stripe-node's default settings, at the address given.
import Stripe from 'stripe';

const {hostname, port} = new URL(process.argv[2]);
const stripe = new Stripe('sk_test_local', {host: hostname, port, protocol: 'http'});
try {
  const charge = await stripe.charges.create({amount: 2000, currency: 'usd'});
  console.log(charge.id);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
