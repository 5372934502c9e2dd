/*
 * view.h
 *		The query of the view that shows a change log's current state.
 */
#ifndef RIVET_ZEROBUS_VIEW_H
#define RIVET_ZEROBUS_VIEW_H

#include "zerobus/table.h"

/* Also has the plan refuse values that the view could not show, and updates the sink's memo. */
extern const char *zerobus_view_plan(const ZerobusTable *log);

#endif
