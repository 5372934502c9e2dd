/*
 * params.h
 *		A query's parameters: the job's "params", and the bookmark.
 */
#ifndef RIVET_SPANNER_PARAMS_H
#define RIVET_SPANNER_PARAMS_H

#include "base/config.h"
#include "spanner/client.h"

/* A list of SpannerParam. */
extern List *spanner_read_params(Config *source, bool reserve_bookmark);

/* A text that differs if their names or values do. */
extern char *spanner_params_text(List *params);

/* The least N past every parameter named "pN". */
extern int spanner_free_param_number(List *params);

/*
 * A parameter of the cursor's type that does not exceed `bound`, which comes from
 * cursor_lower_bound().  Raises an error if the type cannot be a cursor.
 */
extern SpannerParam *spanner_bound_param(const char *name, const char *column,
										 const SpannerType *type, const char *bound);

#endif
