/*
 * jsonb.h
 *		Ordinary JSON documents as jsonb, at a fraction of jsonb_in()'s cost.
 */
#ifndef RIVET_SPANNER_JSONB_H
#define RIVET_SPANNER_JSONB_H

#include "spanner/wire.h"

/*
 * `text` is valid in the server's encoding.  Returns false for what it leaves to jsonb_in():
 * errors, \u escapes, repeated keys, large objects and deep nesting.
 */
extern bool spanner_parse_jsonb(Wire text, Datum *result);

#endif
