#include "base/error.h"

#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 0))) static void format_line(emtri_error *line, const char *format, va_list values) {
    vsnprintf(line->message, sizeof line->message, format, values);
    em_blank_controls(line->message);
}

void em_set_error(emtri_error *error, const char *format, ...) {
    if (!error)
        return;
    va_list values;
    va_start(values, format);
    format_line(error, format, values);
    va_end(values);
}

void em_warn(const emtri_observer *observer, const char *format, ...) {
    if (!observer->warn)
        return;
    emtri_error line;
    va_list values;
    va_start(values, format);
    format_line(&line, format, values);
    va_end(values);
    observer->warn(observer->user, line.message);
}

bool em_progress(const emtri_observer *observer, emtri_stage stage, double fraction) {
    return !observer->progress || observer->progress(observer->user, stage, fraction);
}
