"""One thin module for each public function: the stages in order, and nothing numerical."""
