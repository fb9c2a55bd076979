"""One HTML file that needs no network: the incidents and their evidence, and then every metric."""
