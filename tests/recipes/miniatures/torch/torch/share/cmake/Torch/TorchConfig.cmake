set_target_properties(torch PROPERTIES CXX_STANDARD 20)
