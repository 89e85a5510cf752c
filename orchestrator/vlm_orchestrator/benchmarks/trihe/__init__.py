"""Tri-HE: hallucination in open answers, judged claim by claim."""
